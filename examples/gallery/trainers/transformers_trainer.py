"""Hugging Face's Trainer, on a tiny BERT that is built from a configuration."""

import time

import torch
from transformers import BertConfig, BertForSequenceClassification, Trainer, TrainingArguments

torch.manual_seed(0)
tokens = torch.randint(50, (80, 12))
rows = [{"input_ids": row, "labels": int(row.sum() % 2)} for row in tokens]
config = BertConfig(
    vocab_size=50, hidden_size=16, num_hidden_layers=1, num_attention_heads=2, intermediate_size=32
)
model = BertForSequenceClassification(config)
model.register_forward_hook(lambda *_: time.sleep(0.04))  # stands for a larger model

arguments = TrainingArguments(
    "output",
    num_train_epochs=5,
    per_device_train_batch_size=4,
    gradient_accumulation_steps=2,
    learning_rate=0.01,
    eval_strategy="epoch",
    logging_steps=5,
    save_strategy="no",
    report_to="none",
    disable_tqdm=True,
    use_cpu=True,
)
Trainer(model, arguments, train_dataset=rows[:64], eval_dataset=rows[64:]).train()
print("RESULT", [weights.sum().item() for weights in model.parameters()])
