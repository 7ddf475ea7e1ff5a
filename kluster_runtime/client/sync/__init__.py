"""`environment: {sync: true}`: what this process has, for jobs to have too."""
