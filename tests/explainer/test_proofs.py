import json


def verified(cli, system, rule, decision, *options):
    return json.loads(cli("verify", system, "--rule", rule, "--decision", decision, *options, "--json"))[0]


def test_reluplexs_ninth_property_is_proved_of_its_own_network_alone(acas_xu, cli):
    """Katz et al. (2017) prove it of network 3,3: after WR, at a tau of 5 s."""
    box = {
        "rho": (2000, 7000),
        "theta": (-0.4, -0.14),
        "psi": (-3.141592, -3.131592),
        "v_own": (100, 150),
        "v_int": (0, 150),
    }
    rule = " and ".join(f"{name} > {low} and {name} < {high}" for name, (low, high) in box.items())
    ninth = ("--previous", "WR", "--within", "tau > 3 and tau < 7.5")
    assert verified(cli, "acas-xu", rule, "SL", *ninth)["status"] == "proved"
    assert verified(cli, "acas-xu", rule, "SL", *ninth, "--budget", 50)["status"] == "unknown"
    example = verified(cli, "acas-xu", rule, "SL", "--previous", "WR")["counter_example"]
    assert example["previous"] == "WR" and not 3 < example["window"][0]["tau"] < 7.5


def test_vertcas_is_proved_clear_of_a_distant_intruder_but_not_of_a_nearer_one(data, cli):
    data("vertcas/VertCAS_pra01_v4_45HU_200.nnet")
    level = ("--previous", "COC", "--within", "v_int > -1 and v_int < 1 and v_own > -30 and v_own < 10")
    assert verified(cli, "vertcas", "h > 1000", "coc", *level)["status"] == "proved"
    assert "the model gives" in cli("verify", "vertcas", "--rule", "h > 500", "--decision", "COC", *level)


def test_a_model_that_is_no_network_says_so(cli):
    proof = verified(cli, "transmission", "speed > 100", "4")
    assert proof["status"] == "not-applicable" and "no ReLU network" in proof["reason"]
