"""What calls cost: prices, budgets and the ledger. `reservation` is where a budget is reserved."""
