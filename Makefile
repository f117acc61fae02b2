PYTHON ?= python$(shell cat .python-version)
PIP = .venv/bin/python -m pip install --quiet --disable-pip-version-check -c constraints.txt
# mmengine brings in the OpenCV that needs a screen's libraries, so the headless one goes over it.
HEADLESS = $(PIP) --force-reinstall --no-deps opencv-python-headless

.PHONY: install demo test lint

install: .venv/.installed

demo: .venv/.installed
	.venv/bin/sos-ray demo

# Two files at a time. A thread that spins while it waits would then take the other's core.
# Tests start Python hundreds of times, so the source is compiled ahead.
test: .venv/.installed-dev .venv/readers/.installed .venv/label-studio/.installed
	.venv/bin/python -m compileall -q sos_ray benchmarks tests/support
	OMP_WAIT_POLICY=PASSIVE .venv/bin/python -m pytest -n 2 --dist loadfile --no-loadscope-reorder $(TESTS)

lint: .venv/.installed-dev
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports --no-cache

.venv/bin/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info[:2] != (3, 14))' || \
		{ echo "sos-ray needs Python 3.14, the latest that Ray has. Name yours: make PYTHON=PATH"; exit 1; }
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml constraints.txt | .venv/bin/python
	$(PIP) --editable .
	$(HEADLESS)
	touch $@

.venv/.installed-dev: pyproject.toml constraints.txt | .venv/bin/python
	$(PIP) --editable '.[dev,benchmarks]'
	$(HEADLESS)
	touch $@ .venv/.installed

# Other people's readers of our exports. Their pins clash with ours and with each other's, so they
# have environments of their own, which borrow the large packages of the main one.
.venv/%/.installed: tests/%.txt | .venv/.installed-dev
	.venv/bin/python -m venv --without-pip .venv/$*
	.venv/bin/python -c 'import site; print(site.getsitepackages()[0])' > \
		"$$(.venv/$*/bin/python -c 'import site; print(site.getsitepackages()[0])')/main.pth"
	.venv/$*/bin/python -m pip install --quiet --disable-pip-version-check -r $<
	touch $@
