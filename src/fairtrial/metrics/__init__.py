"""The metrics. Each is a plain function: `await metric(item, ctx)`."""
