"""Any input as a DataFrame whose coordinates, weight and time are typed."""
