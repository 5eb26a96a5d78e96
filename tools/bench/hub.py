"""Files and tokenizers from Hugging Face. Runs in the toolbox."""

import json
import shutil
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download


def download(source: str, member: str, target: str) -> None:
    repo, _, revision = source.partition("@")
    shutil.copyfile(hf_hub_download(repo, member, revision=revision), target)


def tokenize(repo: str, sentences: str, limit: str, target: str) -> None:
    from transformers import AutoTokenizer  # Takes seconds, which a download need not pay.

    tokenizer = AutoTokenizer.from_pretrained(repo, padding_side="right")
    texts = json.loads(Path(sentences).read_text())
    tokens = tokenizer(texts, padding=True, truncation=True, max_length=int(limit), return_tensors="np")
    names = ["input_ids", "attention_mask"] + ["token_type_ids"] * isinstance(texts[0], list)
    np.savez(target, **{name: tokens[name] for name in names})


def log_mel(repo: str, waves: str, target: str) -> None:
    from transformers import AutoFeatureExtractor

    features = AutoFeatureExtractor.from_pretrained(repo)(list(np.load(waves)), sampling_rate=16000)
    np.save(target, np.asarray(features["input_features"], np.float32))
