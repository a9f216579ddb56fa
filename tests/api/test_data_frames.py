import numpy as np
import pandas as pd

import stlwatch


def test_explain_names_the_signals_after_the_columns_in_whatever_order_the_window_has_them():
    data = pd.DataFrame(np.random.default_rng(0).normal(2, 1, (600, 2)), columns=["level", "flow"])
    explained = stlwatch.explain(lambda rows: rows[:, 0] > 2, pd.Series({"flow": 1.0, "level": 2.9}), data)
    assert explained.decision == "True"
    assert "level" in explained.formula
