import itertools
import random

from onnxjit.optimize.layout.flow import Choice

ITEMS = range(7)


def total(prices, moved):
    due = (any((item in moved) == if_moved for item in items) for if_moved, items, _ in prices)
    return sum(price for is_due, (*_, price) in zip(due, prices, strict=True) if is_due)


def test_the_cheapest_choice_moves_the_fewest():
    rng = random.Random(0)
    subsets = [list(s) for size in range(8) for s in itertools.combinations(ITEMS, size)]
    for _ in range(300):
        prices = [
            (rng.random() < 0.5, rng.sample(ITEMS, rng.randint(1, 3)), rng.randint(0, 9))
            for _ in range(12)
        ]
        choice = Choice()
        for if_moved, items, price in prices:
            (choice.charge_if_any_moves if if_moved else choice.charge_if_any_stays)(items, price)
        assert choice.cheapest(ITEMS) == min(subsets, key=lambda moved: total(prices, moved))
