def make_way() -> None:
    pass
