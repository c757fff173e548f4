BIN := .venv/bin
INPUTS := pyproject.toml constraints.txt scripts/install.sh

.PHONY: install demo lint test test-distributed test-vllm test-cluster check-gpu

install: .venv/.train,infra

demo: .venv/.train
	$(BIN)/python scripts/demo.py

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

test: .venv/.dev
	$(BIN)/pytest $(ARGS)

test-distributed: .venv/.dev,deepspeed,ray
	tests/distributed/run.sh $(ARGS)

# Builds a vLLM for the processor the first time, which takes g++ and 7 GB.
test-vllm: .venv/.dev
	tests/engines/run.sh $(ARGS)

# Needs root: it runs real pods, in namespaces of its own.
test-cluster: .venv/.dev
	tests/cluster/run.sh $(ARGS)

# Installs nothing, so that it also runs in any environment that has a GPU and the libraries.
check-gpu:
	PYTHONPATH=.:training:serving:$$PYTHONPATH $(or $(wildcard $(BIN)/python),python3) -m benchmarks.gpu $(ARGS)

# Each stamp is named after the extras that it stands for.
.venv/.%: $(INPUTS)
	scripts/install.sh $*
	@touch $@
