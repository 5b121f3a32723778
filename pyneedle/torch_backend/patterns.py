def apply(graph): pass
