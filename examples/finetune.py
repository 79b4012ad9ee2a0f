"""Fine-tune distilgpt2 on Python's own documentation. The script does not mention the profiler.

    pip install torch transformers accelerate
    devtimer run examples/finetune.py [STEPS]

The first run downloads the model, which is about 350 MB, from Hugging Face.
"""

import sys
import tempfile
from pydoc_data.topics import topics

from transformers import AutoModelForCausalLM, AutoTokenizer, Trainer, TrainingArguments

NAME, LENGTH = "distilbert/distilgpt2", 64
steps = int(sys.argv[1]) if sys.argv[1:] else 20

tokenizer = AutoTokenizer.from_pretrained(NAME)
tokens = tokenizer(" ".join(" ".join(topics.values()).split()), verbose=False)["input_ids"]
blocks = [tokens[at : at + LENGTH] for at in range(0, len(tokens) - LENGTH, LENGTH)]
examples = [{"input_ids": block, "labels": block} for block in blocks]

with tempfile.TemporaryDirectory() as folder:
    arguments = TrainingArguments(
        folder,
        max_steps=steps,
        per_device_train_batch_size=2,
        per_device_eval_batch_size=2,
        gradient_accumulation_steps=2,
        eval_strategy="steps",
        eval_steps=10,
        save_steps=10,
        save_total_limit=1,
        report_to=[],
    )
    model = AutoModelForCausalLM.from_pretrained(NAME)
    Trainer(model, arguments, train_dataset=examples[8:], eval_dataset=examples[:8]).train()
