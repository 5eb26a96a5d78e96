"""Text and speech data sets, encoded as their models expect."""

import io
import json
import wave
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from bench import downloads, toolbox
from bench.dataset import Dataset, Feed, read_table, take

DISTILBERT = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
WHISPER = "openai/whisper-tiny"
WHISPER_WINDOW = 30 * 16000


def sst2() -> Dataset:
    evaluation = read_table("sst2/evaluation.tsv")
    sentences = [row["sentence"] for row in read_table("sst2/calibration.tsv")[:1024] + evaluation]
    return _split(_tokenize(DISTILBERT, sentences, 64), 1024, np.array([int(row["label"]) for row in evaluation]))


def stsb() -> Dataset:
    """The two sentences of a pair are neighbouring rows."""
    evaluation = read_table("stsb/evaluation.tsv")
    pairs = read_table("stsb/calibration.tsv")[:512] + evaluation
    tokens = _tokenize(MINILM, [pair[side] for pair in pairs for side in ("sentence1", "sentence2")], 64)
    tokens["token_type_ids"] = np.zeros_like(tokens["input_ids"])
    return _split(tokens, 1024, np.array([float(pair["score"]) for pair in evaluation]))


def stsb_pairs() -> Dataset:
    """Each sentence with its own partner and, as a reranker sees mostly misses, every other time with a neighbour's."""

    def pairs(rows: list[dict[str, str]]) -> list[list[str]]:
        return [[row["sentence1"], rows[index - index % 2]["sentence2"]] for index, row in enumerate(rows)]

    calibration, evaluation = (read_table(f"stsb/{split}.tsv") for split in ("calibration", "evaluation"))
    return _split(_tokenize(RERANKER, pairs(calibration[::5][:1024]) + pairs(evaluation), 96), 1024)


def prose() -> Dataset:
    def sentences(split: str, each: int) -> list[str]:
        rng = np.random.default_rng(0)
        columns = (("sst2", "sentence"), ("stsb", "sentence1"))
        pools = [[row[column].strip() for row in read_table(f"{name}/{split}.tsv")] for name, column in columns]
        return [str(sentence) for pool in pools for sentence in rng.choice(pool, each, replace=False)]

    return _split(_tokenize(SMOLLM, sentences("calibration", 256) + sentences("evaluation", 128), 32), 512)


def speech() -> Dataset:
    """Windows of 30 s, each filled with clips in a new order. No clip is in both splits."""
    rng = np.random.default_rng(0)
    clips = [_decode(data) for _, data in sorted(downloads.from_debian("pocketsphinx-testdata", "*.wav").items())]

    def window(pool: list[np.ndarray]) -> np.ndarray:
        return np.resize(np.concatenate([pool[index] for index in rng.permutation(len(pool))]), WHISPER_WINDOW)

    held_out = clips[1::3]
    others = [clip for index, clip in enumerate(clips) if index % 3 != 1]
    with TemporaryDirectory() as scratch:
        waves, features = Path(scratch, "waves.npy"), Path(scratch, "features.npy")
        np.save(waves, [window(pool) for pool in [others] * 24 + [held_out] * 4])
        toolbox.call("hub.log_mel", WHISPER, waves, features)
        return _split({"input_features": np.load(features)}, 24)


def _decode(data: bytes) -> np.ndarray:
    with wave.open(io.BytesIO(data)) as clip:
        return np.frombuffer(clip.readframes(clip.getnframes()), np.int16) / np.float32(2**15)


def _tokenize(repo: str, sentences: list[str] | list[list[str]], limit: int) -> Feed:
    with TemporaryDirectory() as scratch:
        texts, tokens = Path(scratch, "sentences.json"), Path(scratch, "tokens.npz")
        texts.write_text(json.dumps(sentences))
        toolbox.call("hub.tokenize", repo, texts, str(limit), tokens)
        return dict(np.load(tokens))


def _split(samples: Feed, calibration: int, labels: np.ndarray | None = None) -> Dataset:
    return Dataset(take(samples, slice(calibration)), take(samples, slice(calibration, None)), labels)
