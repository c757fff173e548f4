# QLoRA on a model of 70 billion weights, held in 4 bits. It is meant for one GPU of 80 GB, and needs HF_TOKEN.
# Data: databricks-dolly-15k (Databricks, CC BY-SA 3.0). Not run.
name: instructions-70b-qlora
task: generation
base_model: meta-llama/Llama-3.3-70B-Instruct
data:
  train: hf:databricks/databricks-dolly-15k:train
  prompt: [instruction, context]
  answer: response
  validation_fraction: 0.02
training:
  method: qlora
  epochs: 1
