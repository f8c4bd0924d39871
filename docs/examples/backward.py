def what_next(edges, current, goal, look):
    if current == goal:
        return {"<END>"}
    reached = frontier = {goal}
    for loop in range(2, 11):
        into_frontier = [(u, v) for u, v in edges if v in frontier]
        frontier = {u for u, v in look(f"{loop + 1}.1", into_frontier)}
        reached = reached | frontier
    onward = [(u, v) for u, v in edges if u == current and v in reached]
    return {v for u, v in look("4.2 5.2 6.2 7.2 8.2 9.2 10.2", onward)}
