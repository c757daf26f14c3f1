PYTHON ?= python3
BIN := .venv/bin
NBVAL := LCBHD_OFFLINE=1 $(BIN)/pytest --nbval-lax --nbval-current-env notebooks/*.ipynb
ASSIGNMENTS := notebooks/assignments/*.ipynb
# One thread a worker: two workers that each start a thread a core would fight over them.
PAIR := OMP_NUM_THREADS=1 PYTEST_ADDOPTS="-n 2 --dist loadscope"

.PHONY: install lab lint test test-full gpu lessons site

install: .venv/installed

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -e ".[dev]"
	touch $@

# mamba-ssm without its CUDA kernels: the tests compare our scan with its reference code.
.venv/oracle: .venv/installed
	$(BIN)/pip show -q mamba-ssm || MAMBA_FORCE_BUILD=TRUE MAMBA_SKIP_CUDA_BUILD=TRUE \
		$(BIN)/pip install --no-deps --no-build-isolation mamba-ssm==2.3.2.post1
	touch $@

lab: install
	$(BIN)/lcbhd lab

lint: install
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy

test: lint .venv/oracle
	$(PAIR) $(BIN)/pytest
	$(PAIR) LCBHD_QUICK=1 $(NBVAL)

test-full: test .venv/site
	$(PAIR) $(BIN)/pytest -m slow --dist worksteal
	$(PAIR) $(NBVAL) $(ASSIGNMENTS)
	$(PAIR) LCBHD_QUICK=1 LCBHD_DATA=$$(mktemp -d) $(NBVAL) $(ASSIGNMENTS)

# Every GPU test and benchmark. The figures go to data/benchmarks/.
gpu: install
	$(BIN)/python benchmarks/gpu.py

# Rerun every notebook at its real scale, and store its outputs without the real images.
lessons: install
	$(BIN)/python benchmarks/lessons.py --save notebooks/*.ipynb $(ASSIGNMENTS)

.venv/site: .venv/installed
	$(BIN)/pip install -e ".[site]"
	touch $@

# The lessons, their slides, the assignments and the manual, as a static site in site/html.
site: .venv/site
	$(BIN)/python -m docs.book
