"""The names of the features that a ranked run stores with each mask.

`proposals.features` computes them. A new one goes at the end, and a name never changes its meaning.
"""

AGREEMENT = (
    "score stability agreeing_score prompts votes voting_share votes_per_prompt best_share "
    "largest_share slot_0_share slot_1_share slot_2_share"
).split()
OUTLINE = "area fill elongation borders border_share off_centre pieces solidity roughness".split()
DINOV2 = (
    "coherence ring_coherence like_ring most_like_ring like_frame like_image like_summary "
    "like_inside like_in_ring peak_attention most_attention most_attention_over_ring attention "
    "attention_over_ring least_attention least_attention_over_ring rarity rarity_over_ring"
).split()
FAMILY = (
    "wholes whole_score share_of_parent like_parent like_any_whole parts largest_part part_score "
    "unlike_parts"
).split()

NAMES = (*AGREEMENT, *OUTLINE, *DINOV2, *FAMILY)
