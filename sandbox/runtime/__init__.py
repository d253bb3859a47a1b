"""One live sandbox: back ends, limits, egress."""
