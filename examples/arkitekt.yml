---
# Makes a gateway trust an Arkitekt deployment. Ansible does not merge two mappings of one name, so
# if your inventory has kluster_gateway_config (or kluster_kubernetes_config), add these keys to it.
kluster_gateway_config:
  auth:
    origins: [https://orkestrator.example.org] # Its pages may call /graphql.
    issuers:
      - issuer: https://arkitekt.example.org # The tokens' iss.
        jwks_url: https://arkitekt.example.org/lok/o/jwks/ # Or public_key_file.
        audience: null # Older deployments set none.
        user_claim: sub
        app_claim: client_id # Some deployments have client_app.
        groups_claim: roles
        accounts: {"1": alice, "2": bob} # From sub to the site's user, who runs the jobs.
