# QLoRA on a model of 8 billion weights, held in 4 bits. It is meant for one GPU of 16 GB or more.
# Data: databricks-dolly-15k (Databricks, CC BY-SA 3.0). Not run.
name: instructions-8b-qlora
task: generation
base_model: Qwen/Qwen3-8B
data:
  train: hf:databricks/databricks-dolly-15k:train
  prompt: [instruction, context]
  answer: response
  validation_fraction: 0.02
training:
  method: qlora
  epochs: 1
