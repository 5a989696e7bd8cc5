description: One call in five is throttled, fails, loses its reply or returns old news. New service accounts flap.
faults: {seed: 1, rate: 0.2}
service_account_lag: 90
