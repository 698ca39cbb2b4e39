"""What `/openapi.json` says of each route beyond what its code tells: answers, headers, rights."""
