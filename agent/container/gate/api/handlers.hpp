// The requests that the gate understands, and what their handlers ask of each other.
#pragma once

#include "agent/container/gate/api/gate.hpp"
#include "agent/container/gate/images/reference.hpp"

namespace gpu_runner::gate {

Answer<> create_container(const Request& request);
Answer<> start_container(const Request& request);
Answer<> list_containers(const Request& request);
Answer<> inspect_container(const Request& request);
Answer<> rename_container(const Request& request);
Answer<> remove_container(const Request& request);
Answer<> copy_to_container(const Request& request);
// Those that need no more than that the container is the job's.
Answer<> pass_to_container(const Request& request);
Answer<> wait_for_container(const Request& request);
Answer<> create_exec(const Request& request);
Answer<> pass_to_exec(const Request& request);

Answer<> pull_image(const Request& request);
Answer<> push_image(const Request& request);
Answer<> build_image(const Request& request);
Answer<> list_images(const Request& request);
Answer<> inspect_image(const Request& request);
Answer<> image_history(const Request& request);
Answer<> tag_image(const Request& request);
Answer<> remove_image(const Request& request);

Answer<> create_network(const Request& request);
Answer<> pass_to_network(const Request& request);
Answer<> connect_network(const Request& request);
Answer<> create_volume(const Request& request);
Answer<> pass_to_volume(const Request& request);

Answer<> list_networks(const Request& request);
Answer<> list_volumes(const Request& request);
Answer<> prune_containers(const Request& request);
Answer<> prune_networks(const Request& request);
Answer<> prune_volumes(const Request& request);

// For a container that has been started.
void remove_when_ended(const Gate& gate, const Container& container);

// The engine's description of the image that this name or id means for the job.
[[nodiscard]] Answer<Value> find_image(Gate& gate, const std::string& text);
// Likewise after a pull whose progress nobody sees. `login` is a value for X-Registry-Auth.
[[nodiscard]] Answer<Value> pull_quietly(const Request& request, const Reference& reference,
                                         const std::string& login);
void name_image(Gate& gate, const Reference& name, const std::string& id);

// The engine's name for a network of the job. The default one is made at its first use.
[[nodiscard]] Answer<std::string> find_network(Gate& gate, const std::string& reference);
[[nodiscard]] Answer<std::size_t> count_networks(const Gate& gate);
// The NetworkMode that puts a container into the job's private network.
[[nodiscard]] Answer<std::string> join_private_network(Gate& gate);
// Makes the volume unless the job has it, and gives the engine's description.
[[nodiscard]] Answer<Value> provide_volume(Gate& gate, const std::string& name,
                                           const Value& labels = {});

}  // namespace gpu_runner::gate
