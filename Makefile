BIN := .venv/bin
INSTALLED := .venv/.installed

.PHONY: demo check test tutorial tools lint install constraints

demo: $(INSTALLED)
	$(BIN)/robot-cl demo $(ARGS)

check: lint
	$(BIN)/pytest -n 2 --dist loadfile -m 'not slow and not tutorial' $(ARGS)

test: lint tools
	$(BIN)/pytest -n 2 --dist loadfile --no-loadscope-reorder $(ARGS)

tutorial: tools
	$(BIN)/pytest -m tutorial --capture=no tests/test_tutorial.py $(ARGS)

tools: $(INSTALLED)
	sh scripts/install_seaweedfs.sh
	sh scripts/install_play_launch.sh
	sh scripts/install_chromium.sh

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

install: $(INSTALLED)

# The launch files are copied, even by an editable install.
$(INSTALLED): pyproject.toml constraints.txt scripts/install.sh $(wildcard launch/*.py ros/robot_cl/nodes/*)
	sh scripts/install.sh
	touch $@

# Pins stay as they are unless pyproject.toml rules them out; add ARGS=--upgrade to move them.
constraints: $(INSTALLED)
	PATH="$$PATH:.tools/bin" uv pip compile pyproject.toml --extra dev --universal --quiet \
		--python $(BIN)/python --python-version 3.12 --no-header --no-annotate --output-file constraints.txt $(ARGS)
