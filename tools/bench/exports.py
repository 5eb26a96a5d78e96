"""Published torch models as ONNX files with a dynamic batch. Runs in the toolbox."""

import warnings
from collections.abc import Callable

import torch
from torch import Tensor, nn

OPSET = 17
IMAGE_AXES = {0: "batch"}
TOKEN_AXES = {0: "batch", 1: "tokens"}


def export(
    model: nn.Module, example: dict[str, Tensor], output: str, target: str, tokens: tuple[str, ...] = ()
) -> None:
    """`tokens` names the inputs and outputs whose second axis is dynamic too."""
    axes = {name: TOKEN_AXES if name in tokens else IMAGE_AXES for name in [*example, output]}
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        torch.onnx.export(
            model.eval(),
            tuple(example.values()),
            target,
            input_names=list(example),
            output_names=[output],
            dynamic_axes=axes,
            opset_version=OPSET,
            dynamo=False,
        )


def export_classifier(model: nn.Module, shape: tuple[int, ...], target: str) -> None:
    export(model, {"image": torch.zeros(2, *shape)}, "logits", target)


def load_timm(name: str) -> nn.Module:
    import timm  # Like transformers below, it takes seconds to import and most callers need only one of the two.

    return timm.create_model(name, pretrained=True).eval()


def timm_classifier(name: str, target: str) -> None:
    export_classifier(load_timm(name), (3, 224, 224), target)


def text_classifier(repo: str, target: str, more: tuple[str, ...] = ()) -> None:
    from transformers import AutoModelForSequenceClassification

    model = AutoModelForSequenceClassification.from_pretrained(repo, attn_implementation="eager")

    def logits(ids: Tensor, mask: Tensor, *others: Tensor) -> Tensor:
        return model(ids, attention_mask=_additive(mask[:, None, None, :].float()), **dict(zip(more, others))).logits

    example = _sentences(*more)
    export(_Wrapped(model, logits), example, "logits", target, tokens=tuple(example))


def pair_classifier(repo: str, target: str) -> None:
    text_classifier(repo, target, ("token_type_ids",))


def language_model(repo: str, target: str) -> None:
    from transformers import AutoModelForCausalLM

    model = AutoModelForCausalLM.from_pretrained(repo, attn_implementation="eager", dtype=torch.float32)

    def logits(ids: Tensor, mask: Tensor) -> Tensor:
        positions = torch.arange(ids.shape[1])
        visible = (positions[None, :] <= positions[:, None]).float() * mask[:, None, None, :].float()
        return model(ids, attention_mask=_additive(visible), position_ids=positions[None], use_cache=False).logits

    export(_Wrapped(model, logits), _sentences(), "logits", target, tokens=("input_ids", "attention_mask", "logits"))


def speech_encoder(repo: str, target: str) -> None:
    from transformers import WhisperModel

    encoder = WhisperModel.from_pretrained(repo, attn_implementation="eager").encoder
    wrapped = _Wrapped(encoder, lambda features: encoder(features).last_hidden_state)
    export(wrapped, {"input_features": torch.zeros(2, 80, 3000)}, "last_hidden_state", target)


class _Wrapped(nn.Module):
    """Gives a transformers model plain tensors in and out."""

    def __init__(self, model: nn.Module, function: Callable[..., Tensor]) -> None:
        super().__init__()
        self.model, self.function = model, function

    def forward(self, *inputs: Tensor) -> Tensor:
        return self.function(*inputs)


def _additive(visible: Tensor) -> Tensor:
    """The library's own mask builders do not trace, but it takes a ready 4-D mask as it is."""
    return (1 - visible) * torch.finfo(torch.float32).min


def _sentences(*more: str) -> dict[str, Tensor]:
    return {name: torch.ones(2, 9, dtype=torch.long) for name in ("input_ids", "attention_mask", *more)}
