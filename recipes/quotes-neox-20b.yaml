# Quotations on a model of 20 billion weights, held in 4 bits (QLoRA). It is meant for a GPU of 24 GB or more.
# Not run.
name: quotes-neox-20b
task: generation
base_model: EleutherAI/gpt-neox-20b
data:
  train: hf:Abirate/english_quotes:train
  text: quote
training:
  method: qlora
  epochs: 1
  max_length: 256
  gradient_accumulation: auto
  gradient_checkpointing: true
