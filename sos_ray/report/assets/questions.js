// One mask at a time: those that teach the most.
import { act, announce, get, noteClass, post, store, undoButton, verdictButtons } from "./actions.js";

let question = null;

function show(next) {
  question = next;
  const guess = question?.guess ? ` It may be: ${question.guess}.` : "";
  byId("asked").textContent = question
    ? `What is the outlined mask in ${question.name}? A part of an object, or several at once, is wrong.${guess}`
    : "No question is left.";
  byId("question").replaceChildren(...(question ? [drawing(question)] : []));
  announce("view");
}

async function ask() {
  const [next, after] = await get("questions");
  show(next);
  if (after) new Image().src = after.picture;
}

const maskOf = ({ name, shapes }) => ({ image: name, mask: shapes[0].id });

async function decide(ruling, class_name) {
  const answered = question;
  await store("verdicts", { verdicts: [{ ...maskOf(answered), ruling, class_name }] }, () => show(answered));
  noteClass(class_name);
  await ask();
}

const skip = () => act(() => post("skip", maskOf(question)).then(ask));

export default {
  title: "Questions",
  key: "q",
  open: ask,
  buttons: () => [
    ...verdictButtons(decide, { guess: question?.guess, disabled: !question }),
    keyed("s", "Skip", skip, { disabled: !question }),
    undoButton(),
  ],
};
