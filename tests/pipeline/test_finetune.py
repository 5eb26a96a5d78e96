"""--finetune within a whole run."""

import pytest

from pfa_onnx import CannotMeet
from pfa_onnx.pipeline import sizing, study
from tests.pipeline.models import answers, cnn, images, prune, variance_lost

pytest.importorskip("torch")
from pfa_onnx.finetune.trainer import Trainer

MODEL, IMAGES = cnn(), images()


def test_fine_tuning_recovers_from_the_papers_cut():
    cut, tuned = (prune(MODEL, IMAGES, energy=0.9, method="paper", finetune=steps) for steps in (0, 60))
    assert tuned.report.after == cut.report.after
    assert variance_lost(MODEL, tuned.model) < 0.5 * variance_lost(MODEL, cut.model)


def test_fine_tuning_is_judged_on_samples_that_the_repair_never_saw(monkeypatch):
    fitted, judged = set(), set()
    refit, judge = study.refit, Trainer.judge

    def rows(feeds):
        return {row.tobytes() for feed in feeds for array in feed.values() for row in array}

    def watched_refit(subject, sets, *rest, **named):
        fitted.update(rows(batch.feed() for batch in sets[0]))
        return refit(subject, sets, *rest, **named)

    def watched_judge(trainer, lessons):
        judged.update(rows(lesson.feed for lesson in lessons))
        return judge(trainer, lessons)

    monkeypatch.setattr(study, "refit", watched_refit)
    monkeypatch.setattr(Trainer, "judge", watched_judge)
    prune(MODEL, IMAGES, macs=0.5, finetune=2)
    assert fitted and judged and fitted.isdisjoint(judged)


def test_no_search_follows_an_interruption(monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(Trainer, "find_rate", interrupt)
    monkeypatch.setattr(sizing, "guarded", lambda _: pytest.fail("a search began"))
    with pytest.raises(CannotMeet, match="Fine-tuning was interrupted"):
        prune(MODEL, IMAGES, macs=0.05, max_drop=0.01, finetune=5)


def test_the_summary_says_what_was_not_trained():
    assert "as nothing was cut" in prune(MODEL, IMAGES, macs=1, finetune=2).report.notes[-1]
    others = images(32, seed=9)
    report = prune(
        MODEL, IMAGES, macs=0.5, finetune=2, eval_data=others, labels=answers(MODEL, others).argmax(1)
    ).report
    assert any("not trained on" in note for note in report.notes)
