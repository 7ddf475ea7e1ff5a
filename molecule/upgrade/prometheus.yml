---
# The hosts have no route out, and are of this machine's Debian.
- name: Give the site this machine's Prometheus, as its package sets it up
  hosts: kluster_monitoring
  gather_facts: false
  tasks:
    - name: Create its account
      ansible.builtin.user:
        name: prometheus
        system: true
        home: /var/lib/prometheus

    - name: Copy its files
      ansible.builtin.copy:
        src: "{{ item }}"
        dest: "{{ item | dirname }}/"
        mode: preserve
      loop:
        - /usr/bin/prometheus
        - /usr/bin/promtool
        - /etc/default/prometheus
        - /etc/prometheus/prometheus.yml
        - /lib/systemd/system/prometheus.service

    - name: Start it
      ansible.builtin.systemd_service:
        name: prometheus
        state: started
        daemon_reload: true
