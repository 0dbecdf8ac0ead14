"""Hypothesis strategies that several property tests share."""

from hypothesis import strategies as st


def spliced(*pieces, most=12):
    """Text made of a format's own pieces, with a few characters of any kind between them."""
    piece = st.sampled_from(pieces)
    return st.lists(st.one_of(piece, piece, piece, st.text(max_size=2)), max_size=most).map("".join)


def as_header(text):
    return text.encode("utf-8", "surrogatepass").decode("latin-1")


def documents(keys, values, most=6):
    keys = st.sampled_from(keys)
    return st.recursive(
        values, lambda inner: st.dictionaries(keys, inner, max_size=4) | st.lists(inner, max_size=3), max_leaves=most
    )


def cut_at(data, cuts):
    return [data[start:end] for start, end in zip([0, *sorted(cuts)], [*sorted(cuts), None], strict=True)]
