# The chart's values. Its `config` is what the cluster runs, and what `check` and `test` read.
config:
  plugins:
    - name: pool-spec
    - name: pod-security
    - name: preflight
    - name: quota
