import pytest
from hypothesis import given
from hypothesis import strategies as st

from mmdet_gbd.engine.finetuning.plan import Plan, steps_for
from mmdet_gbd.engine.finetuning.reading import reading_order


def follow(plan, scores, budget=None, a_step=1.0, a_validation=5.0):
    """The rates, the steps that were validated, and the seconds on a clock that only the run moves."""
    rates, validated, clock, scores = [], [], 0.0, iter(scores)
    while plan.validated < plan.end:
        if plan.validation_is_due:
            validated.append(plan.step)
            plan.record(next(scores))
            clock += a_validation
        else:
            if budget:
                plan.fit_into(budget - clock, a_step, a_validation)
            rates.append(plan.next_rate())
            clock += a_step
    return rates, validated, clock


def test_a_run_that_keeps_improving_warms_up_holds_and_cools_down():
    rates, validated, _ = follow(Plan(120, 6, 2), range(1, 9))
    assert validated == [20, 40, 60, 80, 100, 120]
    assert rates[0] == pytest.approx(1 / 6)
    assert rates[5:60] == [1] * 55
    assert rates[60:] == pytest.approx([left / 61 for left in range(60, 0, -1)])


def test_a_stalled_run_cools_down_for_one_more_stretch():
    rates, validated, _ = follow(Plan(600, 6, 2), [0.5, 0.5, 0.4, 0.9])
    assert validated == [100, 200, 300, 400]
    assert (rates[299], rates[-1]) == pytest.approx((1, 1 / 101))


def test_a_model_that_finds_nothing_yet_has_not_stalled():
    assert follow(Plan(60, 6, 2), [0] * 6)[1][-1] == 60


@given(st.integers(1, 300), st.integers(1, 8), st.integers(1, 3), st.randoms())
def test_any_run_ends_with_a_validation_within_its_limit(limit, validations, patience, random):
    rates, validated, _ = follow(Plan(limit, validations, patience), iter(random.random, None))
    assert validated[-1] == len(rates) <= limit
    assert len(validated) <= validations
    assert all(0 < rate <= 1 for rate in rates)


@given(st.integers(40, 900), st.floats(0.5, 30))
def test_a_budget_is_used_and_kept(budget, a_validation):
    plan = Plan(10_000, 6, 2)
    rates, validated, clock = follow(plan, range(1, 99), budget, a_validation=a_validation)
    assert budget - 2 <= clock <= budget
    assert len(validated) == 1 or len(validated) * a_validation <= budget / 4
    assert rates[-1] < 0.3


def test_the_estimate_counts_the_validations():
    plan = Plan(120, 6, 2)
    assert plan.seconds_left(1.0, 5.0) == follow(plan, range(1, 9))[2] == 150


def test_more_pictures_get_more_steps_and_at_least_six_passes():
    assert steps_for(10, 4) < steps_for(500, 4) / 5
    assert steps_for(100_000, 4) == 150_000


def test_any_start_of_the_reading_order_samples_both_splits():
    order = reading_order({"train": 80, "val": 20})
    assert sorted(order) == [("train", index) for index in range(80)] + [("val", index) for index in range(20)]
    assert [split for split, _ in order[:50]].count("val") == 10
    assert max(index for _, index in order[:20]) > 40
