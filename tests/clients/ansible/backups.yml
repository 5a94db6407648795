---
- name: Back up the VM
  community.proxmox.proxmox_backup:
    storage: local
    mode: include
    vmids: [300]
    wait: true

- name: The storage holds its backup
  community.proxmox.proxmox_storage_contents_info:
    node: pve
    storage: local
    content: backup
    vmid: 300
  register: backups
  failed_when: backups.proxmox_storage_content | length != 1

- name: Create a job, for which the collection has no module
  ansible.builtin.uri:
    url: "{{ url }}/api2/json/cluster/backup"
    method: POST
    body_format: json
    body: { id: weekly, schedule: weekly, storage: local, vmid: "100" }

- name: Add the VM to the job
  community.proxmox.proxmox_backup_schedule:
    vm_name: web
    backup_id: weekly
    state: present

- name: The job has both guests
  ansible.builtin.uri:
    url: "{{ url }}/api2/json/cluster/backup/weekly"
  register: job
  failed_when: job.json.data.vmid != '100,300'
