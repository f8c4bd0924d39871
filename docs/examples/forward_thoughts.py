def what_next(edges, current, goal, start, thoughts, look):
    if current == goal:
        return {"<END>"}
    route_to, frontier = {start: {start}}, {start}
    for thought in range(1, thoughts + 1):
        onward = look("2.1", [(u, v) for u, v in edges if u in frontier], thought=thought)
        new = {v: route_to.get(u, set()) | {v} for u, v in onward if v not in route_to}
        route_to, frontier = route_to | new, set(new)
    successors = {v for u, v in look("2.2", [(u, v) for u, v in edges if u == current])}
    return successors & route_to.get(goal, set())
