# A small chat model that learns from instructions and their answers, through its own chat template.
# Data: databricks-dolly-15k (Databricks, CC BY-SA 3.0). See docs/training.md for what has been run.
name: instructions
task: generation
base_model: HuggingFaceTB/SmolLM2-135M-Instruct
data:
  train: hf:databricks/databricks-dolly-15k:train
  prompt: [instruction, context]
  answer: response
training:
  epochs: 1
  gradient_accumulation: auto
