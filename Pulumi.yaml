name: tunedock
description: Serves fine-tuned models on Kubernetes
# There is no `main`: with one, Pulumi looks for the upload resource's interpreter in the wrong folder.
runtime:
  name: python
  options:
    # Unsaid, a uv.lock in any parent folder would switch the toolchain.
    toolchain: pip
    virtualenv: .venv
