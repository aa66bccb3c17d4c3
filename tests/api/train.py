"""A short training with the real Trainer. It is a script too, for torchrun."""

import sys

import torch
import transformers

import effdim
from effdim.corpus.settings import BUNDLED

TEXT = BUNDLED["bundled:prose"].read_text("utf-8")
MEASURED = {
    "source": "bundled:prose",
    "count": 2,
    "length": 48,
    "control": "none",
    "threshold": 0.9,
}


def train(name, folder, callbacks=(), lora=False, **changes):
    transformers.set_seed(0)
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    model = transformers.AutoModelForCausalLM.from_pretrained(name)
    if lora:
        import peft

        config = peft.LoraConfig(task_type="CAUSAL_LM", lora_dropout=0.1, fan_in_fan_out=True)
        model = peft.get_peft_model(model, config)
    ids = torch.tensor(tokenizer(TEXT[:3000])["input_ids"][:256]).view(16, 16)
    options = {
        "max_steps": 3,
        "save_steps": 2,
        "logging_steps": 1,
        "per_device_train_batch_size": 2,
    }
    options |= {"learning_rate": 3e-3, "use_cpu": True, "disable_tqdm": True, "report_to": "none"}
    trainer = transformers.Trainer(
        model,
        transformers.TrainingArguments(str(folder), save_only_model=True, **options | changes),
        train_dataset=[{"input_ids": each, "labels": each} for each in ids],
        data_collator=transformers.default_data_collator,
        processing_class=tokenizer,
        callbacks=list(callbacks),
    )
    trainer.train()
    return trainer


if __name__ == "__main__":
    for output, callbacks in [("without", []), ("with", [effdim.Callback(every=2, **MEASURED)])]:
        train(sys.argv[1], output, callbacks, ddp_backend="gloo", ddp_find_unused_parameters=False)
    torch.distributed.destroy_process_group()
