# LoRA on a model of 8 billion weights, which stay in bfloat16. It is meant for one GPU of 40 GB or more.
# Data: databricks-dolly-15k (Databricks, CC BY-SA 3.0). Not run.
name: instructions-8b
task: generation
base_model: Qwen/Qwen3-8B
data:
  train: hf:databricks/databricks-dolly-15k:train
  prompt: [instruction, context]
  answer: response
  validation_fraction: 0.02
training:
  epochs: 1
