"""The cut model and its original, side by side in torch."""

import math
from collections.abc import Sequence

import numpy as np
import torch

from pfa_onnx.finetune.descent import Descent
from pfa_onnx.finetune.lessons import Lesson
from pfa_onnx.finetune.network import Network, Values
from pfa_onnx.finetune.objective import Objective
from pfa_onnx.graph import Feed

ROUNDING_SHARE = 0.1  # of the cut's error, that bfloat16 may add
DISTURBANCE = 4.0  # how far the first step would move the heads at the full rate, in units of the cut's error
TRIAL_RATE, HIGHEST_RATE = 1e-4, 0.05


class Trainer:
    def __init__(self, student: Network, teacher: Network, objective: Objective, lesson: Lesson) -> None:
        """`lesson` shows which weights a gradient reaches, and whether bfloat16 is precise enough."""
        self.student, self.teacher, self.objective = student, teacher, objective
        self.bfloat16 = False
        exact, wanted = self._answers(student, lesson), self._answers(teacher, lesson)
        self.error = objective.head_error(exact, wanted)
        if has_fast_bfloat16(student.device):
            self.bfloat16 = True
            rounding = objective.head_error(self._answers(student, lesson), exact)
            self.bfloat16 = rounding < ROUNDING_SHARE * self.error
        self.learn([lesson])
        self.weights = {name: weight for name, weight in student.weights.items() if weight.grad is not None}
        for name, weight in student.weights.items():
            weight.requires_grad_(name in self.weights)
        self.descent = Descent(self.weights.values())
        self.best = [weight.detach().clone() for weight in self.weights.values()]

    def learn(self, lessons: Sequence[Lesson]) -> float:
        """Add the gradients of these lessons to the weights'. Returns their loss."""
        total = 0.0
        for lesson in lessons:
            wanted = self._answers(self.teacher, lesson)
            with self._precision():
                found = self.student(lesson.feed)
            loss = self.objective.loss(found, wanted, lesson) / len(lessons)
            if loss.requires_grad:
                loss.backward()
            total += loss.item()
        return total

    def judge(self, lessons: Sequence[Lesson]) -> float:
        """The loss on the heads; infinite if it is not a number."""
        answers = ((self._answers(self.student, one), self._answers(self.teacher, one), one) for one in lessons)
        total = sum(self.objective.on_heads(*pair).item() for pair in answers)
        return total if math.isfinite(total) else math.inf

    def classify(self, feed: Feed) -> np.ndarray:
        """As the original does."""
        return self.objective.classes(self._answers(self.teacher, Lesson(feed, None, None)))

    def find_rate(self, lessons: Sequence[Lesson]) -> float:
        """The rate at which one step moves the heads in proportion to how far they are from the original's.

        So a model that is wide, deep, brittle or nearly right takes small steps. Found from one tiny step.
        """
        self.learn(lessons)
        rounded, self.bfloat16 = self.bfloat16, False
        before = self._answers(self.student, lessons[0])
        self.descent.step(TRIAL_RATE)
        moved = self.objective.head_error(self._answers(self.student, lessons[0]), before)
        self.bfloat16 = rounded
        self.restore()
        return min(HIGHEST_RATE, TRIAL_RATE * math.sqrt(DISTURBANCE * self.error / moved)) if moved > 0 else TRIAL_RATE

    def keep(self) -> None:
        # One assignment, so that Ctrl-C never leaves half of one state and half of another.
        self.best = [weight.detach().clone() for weight in self.weights.values()]

    @torch.no_grad()
    def restore(self) -> None:
        for weight, best in zip(self.weights.values(), self.best):
            weight.copy_(best)
        self.descent.forget()

    def _precision(self) -> torch.autocast:
        return torch.autocast(self.student.device, torch.bfloat16, enabled=self.bfloat16)

    def _answers(self, network: Network, lesson: Lesson) -> Values:
        with torch.no_grad(), self._precision():
            return network(lesson.feed)


def has_fast_bfloat16(device: str) -> bool:
    if device == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.cpu._is_avx512_bf16_supported()
