# LoRA on a model of 70 billion weights in bfloat16, divided over four GPUs of 80 GB. It needs HF_TOKEN.
# Data: databricks-dolly-15k (Databricks, CC BY-SA 3.0). Not run.
name: instructions-70b
task: generation
base_model: meta-llama/Llama-3.3-70B-Instruct
data:
  train: hf:databricks/databricks-dolly-15k:train
  prompt: [instruction, context]
  answer: response
  validation_fraction: 0.02
training:
  strategy: zero3
  epochs: 1
