from benchmarks.harness import Row, measure, table_lines


def test_contenders_take_turns_and_the_warm_up_round_is_dropped():
    order = []

    def contender(name, figures):
        return lambda: order.append(name) or figures.pop(0)

    contenders = {"a": contender("a", [999, 100, 200, 400]), "b": contender("b", [999, 50, 100, 400])}
    row = Row("work", contenders, settle=lambda: order.append("."))
    lines = list(table_lines(row, measure(row, 3)))

    assert "".join(order) == "a.b.b.a.a.b.b.a."
    assert lines == [
        "| work | a | 200 ms (150 to 300) | baseline | 3 |",
        "|  | b | 100 ms (75 to 250) | 0.50x (0.50 to 0.75) | 3 |",
    ]
