def what_next(edges, current, goal, look):
    first = look("4.2 5.2 6.2 7.2 8.2 9.2 10.2", [(u, v) for u, v in edges if u == current])
    routes = {(v, v) for u, v in first}  # each first step, with a node that it leads to
    for loop in range(4, 11):
        tips = {tip for step, tip in routes}
        onward = look(f"{loop + 1}.1", [(u, v) for u, v in edges if u in tips])
        routes |= {(step, v) for step, tip in routes for u, v in onward if u == tip}
    return {step for step, tip in routes if tip == goal} or {"<END>"}
