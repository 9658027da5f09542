BIN := .venv/bin
INSTALLED := .venv/.installed

.PHONY: demo test lint install constraints

demo: $(INSTALLED)
	$(BIN)/robot-cl demo $(ARGS)

test: lint
	sh scripts/install_seaweedfs.sh
	$(BIN)/pytest -n 2 --dist loadfile --no-loadscope-reorder $(ARGS)

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt scripts/install.sh
	sh scripts/install.sh
	touch $@

# Pins stay as they are unless pyproject.toml rules them out; add ARGS=--upgrade to move them.
constraints: $(INSTALLED)
	PATH="$$PATH:.tools/bin" uv pip compile pyproject.toml --extra dev --universal --quiet \
		--python $(BIN)/python --no-header --no-annotate --output-file constraints.txt $(ARGS)
