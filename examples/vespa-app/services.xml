<?xml version="1.0" encoding="UTF-8"?>
<!-- Passage search: an embedder retrieves, and a cross-encoder reranks. Both run on onnx-import's
     engine. docs/vespa-serving.md has the commands that complete and deploy this package. -->
<services version="1.0">
  <container id="default" version="1.0">
    <document-api/>

    <component id="embedder" type="hugging-face-embedder">
      <transformer-model url="https://huggingface.co/Xenova/all-MiniLM-L6-v2/resolve/main/onnx/model.onnx"/>
      <tokenizer-model url="https://huggingface.co/Xenova/all-MiniLM-L6-v2/resolve/main/tokenizer.json"/>
      <normalize>true</normalize>
      <component id="onnximport.vespa.RuntimeProvider" bundle="onnx-import"/>
    </component>

    <component id="tokenizer" type="hugging-face-tokenizer">
      <model url="https://huggingface.co/cross-encoder/ms-marco-MiniLM-L6-v2/resolve/main/tokenizer.json"/>
    </component>

    <search>
      <chain id="default" inherits="vespa">
        <searcher id="onnximport.vespa.Reranker" bundle="onnx-import">
          <config name="onnximport.vespa.reranker">
            <model path="files/cross_encoder.onnx"/>
            <rankProfile>rerank</rankProfile>
            <rerankCount>30</rerankCount>
            <returnMatchFeatures>false</returnMatchFeatures>
            <inputs>
              <item key="input_ids">tokenInputIds(128, query(tokens), attribute(tokens))</item>
              <item key="token_type_ids">tokenTypeIds(128, query(tokens), attribute(tokens))</item>
              <item key="attention_mask">tokenAttentionMask(128, query(tokens), attribute(tokens))</item>
            </inputs>
          </config>
        </searcher>
      </chain>
    </search>
  </container>

  <content id="passages" version="1.0">
    <min-redundancy>1</min-redundancy>
    <documents>
      <document type="passage" mode="index"/>
    </documents>
  </content>
</services>
