"""A login taken, for named sites only, from the browser that a person uses every day."""
