---
- name: Give each host a batch system that hides users' jobs from one another
  hosts: kluster_pbs:kluster_flux:kluster_lsf
  gather_facts: false
  tasks:
    - name: Copy the stand-in
      ansible.builtin.copy:
        src: "{{ item.key }}"
        dest: "{{ item.value }}"
        mode: "0644"
      with_dict:
        ../../tests/testbed/batch: /usr/local/lib/
        stand-in@.service: /etc/systemd/system/

    - name: Start it
      ansible.builtin.systemd_service:
        name: stand-in@{{ stand_in }}
        state: started

    - name: Hide the jobs
      ansible.builtin.copy:
        content: '{"private": true}'
        dest: /opt/{{ stand_in }}/settings.json
        mode: "0644"
