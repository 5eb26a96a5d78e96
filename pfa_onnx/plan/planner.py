"""Share the error out between the moves: always take the step that saves most for what it loses."""

import heapq
from collections import ChainMap
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from pfa_onnx.plan.costs import TIME, CostModel
from pfa_onnx.plan.move import RANK, Key, Move, Sizes

Probe = Callable[[Sizes], dict[Key, float]]  # the error of each move alone, at its size

WORTH_OF_TIME = 1.0  # a share of the time saved, against the same share of what the budget counts


class Planner:
    """Plans for one `measure` of cost."""

    def __init__(self, moves: Sequence[Move], costs: CostModel, measure: int) -> None:
        self.moves = {move.key: move for move in moves if len(move.sizes) > 1}
        self.costs, self.measure = costs, measure
        self.worth = np.zeros(len(costs.whole))
        self.worth[TIME] = WORTH_OF_TIME / (costs.whole[TIME] or 1)
        self.worth[measure] = 1 / (costs.whole[measure] or 1)

    def within_cost(self, budget: float) -> Sizes:
        """The sizes that lose least within `budget`, or the smallest there are."""
        plan = _Plan(self)
        for may_slow_down in (False, True):
            steps = plan.descent(may_slow_down)
            while plan.cost > budget and (step := next(steps, None)):
                plan.take(*step)
        plan.give_back(budget)
        return plan.sizes

    def within_error(self, allowed: float) -> tuple[Sizes, float]:
        """The sizes that save most for an expected error up to `allowed`, and that error."""
        plan = _Plan(self)
        for key, step in plan.descent(may_slow_down=False, most_error=allowed):
            plan.take(key, step)
        return plan.sizes, plan.error

    def learn(self, sizes: Sizes, probe: Probe) -> None:
        """Probe the moves at these sizes, and the whole ones at their first steps."""
        steps = {}
        for key, move in self.moves.items():
            if (step := move.step_to_probe(move.step_of(sizes))) is not None and not (
                move.probed and move.branch in sizes
            ):
                steps[key] = step
        errors = probe({key: int(self.moves[key].sizes[step]) for key, step in steps.items()})
        for key, step in steps.items():
            self.moves[key].probed[step] = errors[key]

    def blame(self, held: Sizes, failed: Sizes, error: float) -> None:
        """Share out an `error` that no probe foresaw between the moves that went further in a failed trial."""
        further = [move for move in self.moves.values() if move.step_of(failed) > move.step_of(held)]
        for move in further:
            move.blamed[move.step_of(held) + 1] = error / len(further)


class _Plan:
    """A step for every move, and the cost of the model that they make."""

    def __init__(self, planner: Planner) -> None:
        self._planner, self._moves = planner, planner.moves
        self._errors = {key: move.errors() for key, move in self._moves.items()}
        self._steps = dict.fromkeys(self._moves, 0)
        self._sizes: dict[Key, int] = {}
        self._inside: dict[Key | None, list[Key]] = {}
        for key, move in self._moves.items():
            self._inside.setdefault(move.branch, []).append(key)
        self.cost, self.error = float(planner.costs.whole[planner.measure]), 0.0

    @property
    def sizes(self) -> Sizes:
        return {key: self._sizes[key] for key, move in self._moves.items() if self._steps[key] and not self._gone(move)}

    def _gone(self, move: Move) -> bool:
        return move.branch in self._sizes

    def _changes(self, key: Key) -> tuple[np.ndarray, np.ndarray]:
        """The error added and the costs saved by going to each of a move's steps."""
        move, step = self._moves[key], self._steps[key]
        costs = self._planner.costs.touched_by(key, ChainMap({key: move.sizes}, self._sizes))
        costs, errors = np.broadcast_to(costs, (len(move.sizes), costs.shape[-1])), self._errors[key].copy()
        errors[0] += sum(self._errors[inner][self._steps[inner]] for inner in self._inside.get(key, ()))
        return errors - errors[step], costs[step] - costs

    def take(self, key: Key, step: int) -> None:
        errors, saved = self._changes(key)
        self.cost, self.error = self.cost - saved[step, self._planner.measure], self.error + errors[step]
        self._steps[key], self._sizes[key] = step, int(self._moves[key].sizes[step])
        if not step:
            del self._sizes[key]

    def descent(self, may_slow_down: bool, most_error: float = np.inf) -> Iterator[tuple[Key, int]]:
        """The best step down, again and again. The caller takes each."""

        def offer(key: Key) -> tuple[float, int]:
            errors, saved = self._changes(key)
            counted = saved[:, self._planner.measure]
            worth = (
                counted * self._planner.worth[self._planner.measure] if may_slow_down else saved @ self._planner.worth
            )
            useful = (counted > 0) & (may_slow_down | (saved[:, TIME] >= 0)) & (self.error + errors <= most_error)
            useful[: self._steps[key] + 1] = False
            prices = np.divide(errors, worth, out=np.full(len(errors), np.inf), where=useful)
            step = int(prices.argmin())
            return float(prices[step]), step

        # A step elsewhere can only make an offer worse, so a queued price is checked just when it comes up.
        queue = [(-np.inf, key) for key in sorted(self._moves)]
        while queue:
            _, key = heapq.heappop(queue)
            price, step = offer(key)
            if price == np.inf:
                continue
            if not queue or price <= queue[0][0]:
                yield key, step
                branch = self._moves[key].branch
                if branch in self._moves and (branch_price := offer(branch)[0]) < np.inf:  # ... but for its branch's
                    heapq.heappush(queue, (branch_price, branch))
            heapq.heappush(queue, (price, key))

    def give_back(self, budget: float) -> None:
        """Spend what the last step left of the budget on undoing the worst errors."""
        while True:
            best: tuple[float, Key, int] | None = None
            for key in [key for key in self._sizes if not self._gone(self._moves[key])]:
                errors, saved = self._changes(key)
                over_budget = self.cost - saved[:, self._planner.measure] > budget
                slower_than_whole = (key[0] == RANK) & (saved[:, TIME] < saved[0, TIME])
                errors[over_budget | slower_than_whole] = np.inf
                step = int(errors.argmin())
                if errors[step] < (best[0] if best else 0):
                    best = errors[step], key, step
            if best is None:
                return
            self.take(*best[1:])
