# A small model that turns a request into a JSON record of its intent and slots.
# Data: the Snips NLU benchmark (Coucke and others, 2018; CC0), as rows of `text` and `answer`. See docs/generators.md.
name: snips
task: generation
base_model: HuggingFaceTB/SmolLM2-135M-Instruct
data:
  train: snips/train.jsonl
  prompt: text
  answer: answer
generation:
  schema: snips.schema.json
training:
  epochs: 2
  batch_size: 8
  learning_rate: 1.0e-3
