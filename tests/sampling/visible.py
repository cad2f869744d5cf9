"""Which edges of a `Schema` a seed may see, in plain Python."""


def visible_edges(schema, key, options, time):
    """Their ids in the relation `key`, under the options of a `Request`."""
    end = 0 if options.get("edge_dir", "in") == "in" else 1
    own, found = options.get("edge_time", {}).get(key), options.get("node_time", {}).get(key[2 * end])

    def is_past(times, item):
        return times is None or times[item] < time + options.get("ties", False)

    return [
        edge
        for edge, pair in enumerate(schema.edges[key])
        if edge not in options.get("exclude", {}).get(key, ()) and is_past(own, edge) and is_past(found, pair[end])
    ]
