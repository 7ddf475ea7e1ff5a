---
kluster_image_state: present
kluster_image_images:
  - name: cpu
  - name: gateway
kluster_image_default: "{{ __kluster_image_for_jobs | first | default('') }}"
kluster_image_scheduler: ""

# The one release that all the default bases have.
kluster_image_python_version: "3.12"
kluster_image_packages: [numpy, pandas, pyarrow]
kluster_image_base: ""
kluster_image_rocm_base: rocm/dev-ubuntu-24.04:7.0.2-complete
kluster_image_revision: ""

kluster_image_dir: /var/lib/kluster-images
kluster_image_pull: false
kluster_image_build_options: []

kluster_image_sif_dir: ""
kluster_image_apptainer: apptainer
kluster_image_sif_options: []

kluster_image_registry: ""
kluster_image_registry_options: []
kluster_image_offer: "{{ 'sif' if kluster_image_sif_dir else 'oci' if kluster_image_registry else 'none' }}"
