"""What several test files share: the lab, workloads, stand-ins and injected faults."""
