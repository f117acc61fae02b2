PYTHON ?= python$(shell cat .python-version)
PIP = .venv/bin/python -m pip install --quiet --disable-pip-version-check -c constraints.txt
# mmengine brings in the OpenCV that needs a screen's libraries, so the headless one goes over it.
HEADLESS = $(PIP) --force-reinstall --no-deps opencv-python-headless

.PHONY: install demo test lint

install: .venv/.installed

demo: .venv/.installed
	.venv/bin/sos-ray demo

test: .venv/.installed-dev .venv/readers/.installed
	.venv/bin/python -m pytest $(TESTS)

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

# Other people's readers of our exports. Their pins clash with ours, so they have an environment of
# their own, which borrows the large packages of the main one.
.venv/readers/.installed: tests/readers.txt | .venv/.installed-dev
	.venv/bin/python -m venv .venv/readers
	.venv/bin/python -c 'import site; print(site.getsitepackages()[0])' > \
		"$$(.venv/readers/bin/python -c 'import site; print(site.getsitepackages()[0])')/main.pth"
	.venv/readers/bin/python -m pip install --quiet --disable-pip-version-check -r tests/readers.txt
	touch $@
