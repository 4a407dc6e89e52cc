"""`kanmix swap`: the job of `kanmix train --host --mixer`, with the host's own head and no fine-tuning."""
