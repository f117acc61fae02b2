PYTHON ?= python3
PIP = .venv/bin/python -m pip install --quiet --disable-pip-version-check -c constraints.txt
# mmengine brings in the OpenCV that needs a screen's libraries, so the headless one goes over it.
HEADLESS = $(PIP) --force-reinstall --no-deps opencv-python-headless

.PHONY: install demo test lint

install: .venv/.installed

demo: .venv/.installed
	.venv/bin/sos-ray demo

test: .venv/.installed-dev
	.venv/bin/python -m pytest $(TESTS)

lint: .venv/.installed-dev
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy

.venv/bin/python:
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml constraints.txt | .venv/bin/python
	$(PIP) --editable .
	$(HEADLESS)
	touch $@

.venv/.installed-dev: pyproject.toml constraints.txt | .venv/bin/python
	$(PIP) --editable '.[dev,benchmarks]'
	$(HEADLESS)
	touch $@ .venv/.installed
