---
# An entry for kluster_gateway_backends.
kluster_htcondor_settings:
  backend: htcondor
  command_env: "{{ __kluster_htcondor_env }}"
  defaults:
    group: "{{ __kluster_htcondor_keys | dict2items | selectattr('value') | items2dict }}"

__kluster_htcondor_keys:
  account: "{{ kluster_htcondor_account }}"
  directives: >-
    {{ (['requirements = ' ~ kluster_htcondor_requirements | trim] if kluster_htcondor_requirements else [])
       + kluster_htcondor_directives }}
__kluster_htcondor_env: >-
  {{ {'PATH': [kluster_htcondor_bin_dir, '/usr/local/bin:/usr/bin:/bin'] | select | join(':')}
     | combine({'CONDOR_CONFIG': kluster_htcondor_conf} if kluster_htcondor_conf else {}) }}
